from .cut import Cut, Supervision
from .errors import CodecError, CursorError, DatasetError, InputError, ShardioError, StorageError, UsageError
from .exporter import Summary, export
from .features.extract import Extract
from .features.fbank import Fbank
from .interop.icefall import icefall
from .loading.batch import Batch
from .loading.dataset import ShardDataset
from .loading.loader import DataLoader
from .loading.pipeline import PerBatch, Transform
from .loading.stream_reader import read_stream
from .maintenance.add import add
from .plan.cursor import Cursor
from .transforms.crop import Crop
from .transforms.mix import Mix
from .transforms.spec_augment import SpecAugment
from .transforms.speed import Speed
from .transforms.volume import Volume
from .views.cuts import open as open
from .views.dry_run import dry_run

__all__ = [
    "Batch",
    "CodecError",
    "Crop",
    "Cursor",
    "CursorError",
    "Cut",
    "DataLoader",
    "DatasetError",
    "Extract",
    "Fbank",
    "InputError",
    "Mix",
    "PerBatch",
    "ShardDataset",
    "ShardioError",
    "SpecAugment",
    "Speed",
    "StorageError",
    "Summary",
    "Supervision",
    "Transform",
    "UsageError",
    "Volume",
    "add",
    "dry_run",
    "export",
    "icefall",
    "read_stream",
]
