# A fruit of the map and its pick state.

# Not reserved, picked, skipped or abandoned. next_fruit applies further conditions, such as reach.
uint8 AVAILABLE=0
uint8 RESERVED=1
# Still reserved, with no request or report for hold_time.
uint8 OVERDUE=2
uint8 PICKED=3
uint8 SKIPPED=4
# Failed max_attempts times.
uint8 ABANDONED=5

Fruit fruit
uint8 state

# The arm that holds the reservation.
string arm

uint32 failure_count
