"""Line charts as inline SVG, for the report and the dataset audit.

A style sheet colours them, so they follow the dark scheme, and they show their values on hover with no
script. A plotting library's SVG does neither, and takes far longer to draw.
"""
