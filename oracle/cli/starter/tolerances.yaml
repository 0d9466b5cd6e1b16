# What a kernel may do beyond the defaults. Most ops need no entry, and a kernel that fails
# only for being less precise is told which one it would pass under.
version: 1
ops:
  # softmax:
  #   compute: bfloat16
  #   why: It holds the exponentials in bfloat16.
