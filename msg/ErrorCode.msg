# The values of error_code in the responses of this package's services.

uint8 NONE=0
uint8 INVALID_REQUEST=1
# The node is not configured or not active, or it has no target_frame.
uint8 NOT_READY=2
uint8 NO_TRANSFORM=3
# A file cannot be read or written, or its contents are invalid.
uint8 FILE_ERROR=4

# next_fruit
uint8 NO_FRAME=10
uint8 CAMERA_FAULT=11
# The newest frame is older than max_age.
uint8 STALE_MAP=12
uint8 NO_FRUIT=13
uint8 ALL_EXCLUDED=14
# The arm's reserved fruit cannot be offered now. Ask again, or report it to get another.
uint8 TARGET_UNAVAILABLE=15
# The arm's reserved fruit is no longer in the map. Report it to get another.
uint8 TARGET_LOST=16
# A loaded map has not yet been matched to the observed fruit.
uint8 MAP_UNVERIFIED=17

# report_pick
uint8 UNKNOWN_ID=20
