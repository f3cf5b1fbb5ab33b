"""The parts of the audit that use private APIs of torch and Torch-TensorRT."""
