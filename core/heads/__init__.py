"""From a bag of patches to a biomarker call that is a sum of evidence."""
