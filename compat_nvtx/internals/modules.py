"""What a module keeps in private."""

import operator

children_of = operator.attrgetter("_modules")
"""A module's children by their names."""
