"""Large UTF-8 tables, read by compiled loops on several threads, with no Python object for any cell.

The loops work on a block of text that ends with a line feed. At least 8 more bytes follow it, so that a word
can be loaded anywhere. `cells[row * width + column]` is a cell's start and length in the block.

This is a shortcut: a loop gives up on what it does not know, and `TextCells` then reads the table.
"""
