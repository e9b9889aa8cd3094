"""From a step's stored rows to padded, masked arrays, ahead of time and on their device."""
