"""Networks that mix a backbone's feature maps across scales, for a head."""
