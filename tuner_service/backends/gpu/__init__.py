"""What the GPUs share. Each vendor's folder hands it a `Card`, and a `Baseline` if it has one."""
