# GT-GAN and E²GAN as in their papers, with their authors' code where that is needed.
suffix: _paper  # appended to the model's name in every result
