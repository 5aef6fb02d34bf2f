_base_ = "./plain.py"

rarity_power = 0.5
