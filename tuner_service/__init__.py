"""An autotuner for convolutions under the IREE compiler."""
