"""The TOML config. See docs/config.md."""

from clickrank.config.activity import Activity, Recommend
from clickrank.config.formats import FORMATS, LogFormat
from clickrank.config.inputs import *
from clickrank.config.loading import load_config
from clickrank.config.sections import *
