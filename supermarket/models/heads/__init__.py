"""The layers that turn feature maps into boxes or masks."""
