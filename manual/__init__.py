"""Tools that write the generated parts of the manual. They are not shipped."""
