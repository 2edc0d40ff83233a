require('../support/tutorial')(false);
