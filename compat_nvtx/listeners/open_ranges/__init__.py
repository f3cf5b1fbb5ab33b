"""Track the open ranges, and notify the listeners when one opens or closes."""
