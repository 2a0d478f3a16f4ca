"""Pretrained models from Hugging Face, for images and text. Only hub.py imports transformers."""
