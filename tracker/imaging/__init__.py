"""Low-level image processing: field of view, working frame, contrast and ONNX inference."""
