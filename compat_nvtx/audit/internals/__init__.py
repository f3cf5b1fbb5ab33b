"""The audit's uses of private API, of torch and of Torch-TensorRT."""
