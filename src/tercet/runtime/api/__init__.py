"""The classes that programs use. They declare and document; cpp/python/ implements."""
