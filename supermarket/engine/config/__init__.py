"""From a config file to a config that mmengine's Runner can run."""
