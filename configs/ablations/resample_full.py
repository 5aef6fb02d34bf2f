_base_ = "./plain.py"

rarity_power = 1.0
