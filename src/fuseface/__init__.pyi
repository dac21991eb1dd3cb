from .batch.blur_file import blur_file as blur_file
from .batch.runner import detect_files as detect_files
from .detection.detector import Detector as Detector
from .detection.detector import detect as detect
from .editing.cropping import crop as crop
from .editing.drawing import draw as draw
from .editing.redaction import BLUR_THRESHOLD as BLUR_THRESHOLD
from .editing.redaction import VIDEO_BLUR_THRESHOLD as VIDEO_BLUR_THRESHOLD
from .editing.redaction import blur as blur
from .editing.sharpness import measure_sharpness as measure_sharpness
from .errors import FusefaceError as FusefaceError
from .errors import MediaError as MediaError
from .errors import ModelError as ModelError
from .errors import OutputError as OutputError
from .faces import Face as Face
from .faces import Faces as Faces
from .media.image_reader import read_image as read_image
from .result import Result as Result
from .tracking.video import detect_video as detect_video

__version__: str
