"""From a part's shape to a recipe: its flat faces, few views, and a quick, clear path."""
