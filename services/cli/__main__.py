from mcbm.services.cli.main import main

main()
