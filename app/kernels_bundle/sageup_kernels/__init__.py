"""INT8 attention for NVIDIA cards, compiled by the NVRTC that ships inside torch."""
