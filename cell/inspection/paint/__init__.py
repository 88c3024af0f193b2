"""The paint as a whole: its orange peel, gloss and colour over a part, a face or a zone."""
