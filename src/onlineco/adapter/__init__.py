"""The boundary between what users write and the rest of the package.

A problem may spell its methods in several ways, and may write a part's members on itself. Every release's
spellings stay valid. Only this package knows them: behind it there is one signature for each method, an
action is an index, and everything optional is a part.
"""
