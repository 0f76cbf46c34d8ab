"""The config file."""

from disco.config.file import Config, load_config
from disco.config.gate import Gate
from disco.config.model import ModelSettings
from disco.config.runtime import Ray, Train
from disco.config.tables import Exposures

__all__ = ["Config", "Exposures", "Gate", "ModelSettings", "Ray", "Train", "load_config"]
