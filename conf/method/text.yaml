# GT-GAN and E²GAN from their papers' text alone.
suffix: _paper_text  # appended to the model's name in every result
