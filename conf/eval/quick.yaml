repeats: 1
downstream: false
