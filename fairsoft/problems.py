from fairsoft.errors import explain, noting, refusal

__all__ = ["explain", "noting", "refusal"]
