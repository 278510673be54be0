channels:
- conda-forge
dependencies:
- python=3.13.0
- pip
- pip:
  - mlflow==3.19.0
  - stability-audit==0.1.0
  - numpy==2.4.6
  - scipy==1.17.1
  - pandas==3.1.2
  - scikit-learn==1.9.1
  - numba==0.68.1
name: mlflow-env
