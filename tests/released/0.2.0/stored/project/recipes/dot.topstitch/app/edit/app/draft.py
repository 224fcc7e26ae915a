first = 0
second = 0
third = 9
