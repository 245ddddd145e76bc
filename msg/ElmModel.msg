# A trained colour classifier for the otsu_elm method.

# The stamp of the last image that it was trained on.
std_msgs/Header header

# The name of the crop that it detects.
string crop

# Why it was trained or loaded.
string cause

# The contents of a model file, including its format version.
uint8[] data
