from fairsoft.warehouse.connection import Connection, connect
from fairsoft.warehouse.dialects import quoted

__all__ = ["Connection", "connect", "quoted"]
