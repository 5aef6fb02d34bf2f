"""Reading photos and masks, and finding what is wrong with them."""
