"""Track the lesions of one eye across visits, and build its `EyeRecord`.

Terms
-----
eye map
    The coordinate system that all photographs of an eye share: millimetres from the fovea.
outline
    One detected region in one photograph, sampled as points that each represent a small area.
shape
    A set of outlines or parts of outlines.
track
    One lesion through time. Its measurements come from its shape, which stays constant until a
    visit replaces it.
reference image
    The earlier photograph with which a location is compared. For a track, it is the photograph
    that its shape came from; elsewhere, the most recent one with a clear view of the location.
included
    Accepted as exudate, and so part of the measurements: neither questionable nor rejected.

Data flow
---------
`record_builder.build_record` is the entry point. `pipeline` registers the photographs
(`coordinates`, `registered_image`) and applies manual `corrections`. `history` then processes the
visits in order, in these steps:

1. `association` labels each point of each track and outline as present, absent or unassessable in
   the other photograph.
2. `changes` groups overlapping tracks and outlines, and computes each group's gain and loss.
3. `update_policy` selects the groups whose tracks take the visit's outlines as their shapes.
4. `track_update` produces the tracks after the visit, and `measurements` measures them.
5. `verdict` compares the total gain and loss with the noise threshold.
"""
