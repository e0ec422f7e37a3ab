"""Read the lists, tables and schemas that users give on the command line, however they were saved."""
