python: 3.13.0
build_dependencies:
- pip
- setuptools
- wheel
dependencies:
- -r requirements.txt
