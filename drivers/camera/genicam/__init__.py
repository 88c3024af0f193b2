"""What all GenICam cameras share, whichever SDK reaches them."""
