"""All that touches MLflow. Names load on first use, and MLflow itself only once it is called."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
