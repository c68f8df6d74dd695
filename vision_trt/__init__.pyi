# The public names: for type checkers, and the table from which `__init__.py` loads them.

from .cluster.run import run_on_ray as run_on_ray
from .drawing import draw as draw
from .drawing import draw_matches as draw_matches
from .drawing.view import view as view
from .errors import DeviceError as DeviceError
from .errors import InputError as InputError
from .errors import MissingDependencyError as MissingDependencyError
from .errors import ModelError as ModelError
from .errors import OutputError as OutputError
from .errors import SourceError as SourceError
from .errors import VisionError as VisionError
from .frames import Frame as Frame
from .geometry import Homography as Homography
from .geometry import Pose as Pose
from .geometry import estimate_homography as estimate_homography
from .geometry import estimate_pose as estimate_pose
from .interop import from_supervision as from_supervision
from .interop import to_opencv as to_opencv
from .interop import to_supervision as to_supervision
from .models.matching.lightglue import LightGlue as LightGlue
from .models.matching.nearest import NearestNeighbor as NearestNeighbor
from .models.superpoint.extractor import SuperPoint as SuperPoint
from .models.yolo.detector import YOLO as YOLO
from .models.yolo.layouts import Candidates as Candidates
from .models.yolo.layouts import Layout as Layout
from .models.yolo.layouts import register_layout as register_layout
from .pipeline.pipeline import Pipeline as Pipeline
from .results.detections import Detections as Detections
from .results.features import Features as Features
from .results.features import Matches as Matches
from .results.masks import Masks as Masks
from .runtime.engine import Engine as Engine
from .serving.client import TritonModel as TritonModel
from .tracking.bytetrack import ByteTrack as ByteTrack
from .tracking.points import PointFilter as PointFilter
from .tracking.points import PointTracker as PointTracker

__version__: str
