"""Builds an xclbin with Vitis, and checks what Vitis reports."""
