first = 1
second = 0
third = 0
