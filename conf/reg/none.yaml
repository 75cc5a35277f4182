coef: 0.0   # λ
clip: 15    # U
