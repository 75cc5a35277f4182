coef: 0.01  # λ
clip: 15    # U
