require('../support/tutorial')(true);
