"""Hard inputs. `gate` chooses recipes from a `domain`, and `fill` turns a recipe into a case."""
