from ._errors import DecontamError as DecontamError
from ._items import Item as Item
from ._rules import Rules as Rules
from ._scan.index import Index as Index
from ._scan.result import Scan as Scan
