# A CPU-only set-up from conda-forge. In this folder:
#   conda env create -f environment.yml && conda activate rlbook && rlbook start
name: rlbook
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch-cpu=2.13.*
  - pip
  - pip:
      - --editable .[box2d,mujoco]  # brings gymnasium 1.4, which conda-forge lacks
