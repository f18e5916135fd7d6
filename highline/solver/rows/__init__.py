"""The expected curves on a data set's real rows.

Real rows are not Gaussian: some are far longer than others, and their residuals differ. So the
noise of a step is averaged over the rows themselves. In the eigenbasis of K, let X − X* have the
mean μ and the variances c, summed over the outputs. Only the covariances between modes are dropped.
One row's gradient along mode i then has the variance F + V, where

    F = mean(a_i²·|a·μ − ε|²) − λ_i²·|μ_i|²,    V = Σ_j mean(a_i²·a_j²)·c_j − λ_i²·c_i,

and ε is the row's residual at X*. Everything else in a step is linear, and comes from the updates.
"""
